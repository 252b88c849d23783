"""Caption normalization in several languages and scripts, and its inverse."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capmake.errors import CapmakeError
from capmake.text.normalization import detokenize_caption, is_mostly_unspaced, tokenize_captions

EXPECTED_TOKENS = {
    "Ein Mädchen läuft über die Straße.": "ein mädchen läuft über die straße",
    "L'enfant re\u0301ve, peut-être !": "l'enfant réve peut-être",
    "Собака бежит.": "собака бежит",
    "एक कुत्ता दौड़ता है।": "एक कुत्ता दौड़ता है",
    "개가 달린다.": "개가 달린다",
}


def test_words_tokenizer_keeps_non_ascii_letters():
    assert tokenize_captions(list(EXPECTED_TOKENS), "words") == list(EXPECTED_TOKENS.values())
    assert not is_mostly_unspaced(list(EXPECTED_TOKENS))


def test_ptb_tokenizer_keeps_non_ascii_letters():
    captions = [*EXPECTED_TOKENS, "A 𐌰𐌱 sign"]
    for caption, tokens in zip(captions[2:], tokenize_captions(captions)[2:], strict=True):
        assert set(filter(str.isalpha, caption.lower())) <= set(tokens)


def test_characters_tokenizer_splits_unspaced_scripts():
    captions = ["一只狗在看TV。", "犬がコーヒーを飲む"]
    tokens = tokenize_captions(captions, "characters")
    assert is_mostly_unspaced(captions)
    assert tokens == ["一 只 狗 在 看 tv", "犬 が コ ー ヒ ー を 飲 む"]
    assert [detokenize_caption(text, "characters") for text in tokens] == ["一只狗在看tv", captions[1]]
    with pytest.raises(CapmakeError, match="Choose the tokeniser `characters`"):
        tokenize_captions(captions)


@given(st.text("狗在กินab é1,。 \n"))
def test_detokenize_preserves_character_tokens(caption):
    (tokens,) = tokenize_captions([caption], "characters")
    assert tokenize_captions([detokenize_caption(tokens, "characters")], "characters") == [tokens]


WRITTEN_CAPTIONS = [
    "the dog's toy (red) can't be seen",
    "i'm sure they're here and we've seen what he'll do and she'd say",
    "it won't and ain't and shouldn't've",
    "a [small] {blue} ((box)) (the cat's) (it)'s",
    "we're gonna wanna gotta lemme gimme cannot",
    "'tis what 'twas y'all",
    "$5 and $1,000.50 ($3) is 50% (20%) off #1",
    "it is 5°c at 5 o'clock in the '90s",
    "mr. o'neil's well-known rock 'n' roll & blues",
    "j'ai vu l'enfant",
    "2 1/2 cups :)",
]
EMITTED_TOKENS = (
    "-lrb- -rrb- -lsb- -rsb- -lcb- -rcb- 's 'm 'd 're 've 'll n't $ # % ° ¥ ¿ & = > / + 5 555 123-4567 1,000 5.50 "
    "can not gon na wan got ta lem gim me ca more a i o d l y x xx c u.s. mr. dog man café собака o'clock a-b a/b "
    "a@b.com www.a.com/b http://a.b/c #tag"
)


def test_detokenize_inverts_ptb_tokenizer():
    assert [detokenize_caption(tokens, "ptb") for tokens in tokenize_captions(WRITTEN_CAPTIONS)] == WRITTEN_CAPTIONS


def test_detokenize_keeps_tokens_of_sequences_that_no_reference_has():
    rng = random.Random(0)
    vocabulary = EMITTED_TOKENS.split()
    sequences = [f"{first} {second}" for first in vocabulary for second in vocabulary]
    sequences += [" ".join(rng.choices(vocabulary, k=5)) for _ in range(5000)]
    sequences += ["-lrb- 555 -rrb- 123-4567", "-lrb- xx -rrb-", "can not 's", "a -lrb- <UNK> 's -rrb-", ""]
    written = [detokenize_caption(tokens, "ptb") for tokens in sequences]
    assert not any("-lrb-" in caption for caption in written)
    assert tokenize_captions(written) == tokenize_captions(sequences)


def test_detokenize_keeps_tokens_of_all_shared_captions(shared):
    lines = (shared / "data/flickr8k/Flickr8k.token.txt").read_text().splitlines()
    sentences = json.loads((shared / "data/msrvtt/test_videodatainfo.json").read_bytes())["sentences"]
    tokenized = tokenize_captions(
        [line.split("\t")[1] for line in lines] + [sentence["caption"] for sentence in sentences]
    )
    assert tokenize_captions([detokenize_caption(tokens, "ptb") for tokens in tokenized]) == tokenized
