"""Llama-1B with random weights, generating tokens with a static cache."""

import torch
import transformers

layers, vocabulary, eps = 16, 128256, 1e-6
prompt, new_tokens, cache = 128, 128, 1024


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
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def get_inputs():
    return [torch.randint(vocabulary, (1, prompt))]


def run(model, ids):
    options = {"cache_implementation": "static", "max_cache_len": cache}
    return model.generate(ids, max_new_tokens=new_tokens, **options)
