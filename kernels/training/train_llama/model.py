"""Llama-1B with random weights, in a training step."""

import torch
import transformers

layers, vocabulary, eps = 16, 128256, 1e-6
batch, tokens = 2, 2048


def Model():
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=vocabulary,
        rms_norm_eps=eps,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def get_inputs():
    return [torch.randint(vocabulary, (batch, tokens))]


def run(model, ids):
    return model(ids, labels=ids, use_cache=False).loss
