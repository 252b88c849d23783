"""Write random weights and features in their published layouts."""

import base64
import csv

import numpy as np
import torch
import torchvision
from safetensors.torch import save_file

from capmake.features.networks import build_i3d


def write_bottom_up(path, features):
    """Write a mapping from ids to [regions, dim] arrays as a bottom-up attention TSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t")
        for item_id, regions in features.items():
            boxes = np.ones((len(regions), 4))
            writer.writerow([item_id, 640, 480, len(regions), _encode_base64(boxes), _encode_base64(regions)])
    return path


def _encode_base64(array):
    return base64.b64encode(array.astype(np.float32).tobytes()).decode()


def write_weights(path, architecture):
    """Write random weights for `architecture`. Batch norm gets statistics, so that folding it changes the weights."""
    torch.manual_seed(0)
    if architecture == "detr":
        return _write_detr(path)
    is_i3d = architecture == "i3d_r50"
    if is_i3d:
        network = build_i3d().to_empty(device="cpu")
    else:
        network = torchvision.models.get_model(architecture)
    for module in network.modules():
        if is_i3d and hasattr(module, "reset_parameters"):
            module.reset_parameters()
        if hasattr(module, "running_var"):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(1, 2)
            module.bias.data.normal_(0, 0.1)
    if path.suffix == ".safetensors":
        save_file(network.state_dict(), path)
    elif is_i3d:
        torch.save({"model_state": network.state_dict()}, path)
    else:
        torch.save(network.state_dict(), path)
    return path


def _write_detr(path):
    from transformers import DetrConfig, DetrForObjectDetection

    DetrForObjectDetection(DetrConfig(num_labels=3)).save_pretrained(path.parent)
    return (path.parent / "model.safetensors").rename(path)


def write_gpt2(directory):
    """Write a GPT-2 with random weights, and so few merges that most words have several subwords."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel

    directory.mkdir(parents=True, exist_ok=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([" this wall is a wall"] * 9, vocab_size=264, special_tokens=["<|endoftext|>"])
    tokenizer.save(str(directory / "tokenizer.json"))
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=264, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return str(directory)
