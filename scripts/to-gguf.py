"""Convert a SmolLM2 checkpoint to a 16-bit or 8-bit GGUF file, without torch."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (the import lets numpy read bfloat16)
import numpy as np
from safetensors.numpy import load_file


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocab = tokenizer["model"]["vocab"]
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    tokens = sorted(vocab, key=vocab.get)
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([control if t in special else normal for t in tokens])
    # The chat template already opens with the start token.
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_weights(
    writer: gguf.GGUFWriter, source: Path, config: dict[str, Any], quantise: bool
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for key, weight in sorted(load_file(source / "model.safetensors").items()):
        name = names.get_name(key, try_suffixes=[".weight"])
        if name is None:
            raise SystemExit(f"to-gguf: {key} is not a Llama tensor")
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # The checkpoint's rotary pairs lie half a head apart; llama.cpp's adjoin.
            pairs = np.arange(len(weight)).reshape(-1, 2, head_size // 2)
            weight = weight[pairs.transpose(0, 2, 1).ravel()]
        if weight.ndim == 1:
            # llama.cpp needs the norm vectors in 32 bits.
            writer.add_tensor(name, weight.astype(np.float32))
        elif quantise:
            q8 = gguf.GGMLQuantizationType.Q8_0
            blocks = gguf.quantize(weight.astype(np.float32), q8)
            writer.add_tensor(name, blocks, raw_dtype=q8)
        else:
            writer.add_tensor(name, weight.astype(np.float16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the checkpoint's folder")
    parser.add_argument("target", type=Path, help="the GGUF file to write")
    parser.add_argument("--quantise", action="store_true", help="write 8 bits (Q8_0)")
    args = parser.parse_args()
    config = json.loads((args.source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(None, "llama")
    if args.quantise:
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    else:
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    add_shape(writer, config)
    add_tokenizer(writer, args.source)
    add_weights(writer, args.source, config, args.quantise)
    # Rename last, so that an interrupted run leaves nothing that looks finished.
    partial = Path(f"{args.target}.{os.getpid()}.partial")
    try:
        writer.write_header_to_file(partial)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(args.target)
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
