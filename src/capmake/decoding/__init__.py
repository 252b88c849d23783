"""Greedy decoding, sampling, beam search and consensus, for any decoder."""
