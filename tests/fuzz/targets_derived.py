"""The fuzz targets for quantisation schemes, adapters and names=hf."""

from targets import copy, fixtures, one_file, one_of

SCHEMES = "awq bitsandbytes compressed-tensors fp8 gptq mlx modelopt mxfp4".split()
SCHEMES += ["fp8-deepseek", "microscaling", "modelopt-mixed"]


def quantised(name):
    """The settings of a scheme, and the header that has its parts."""

    def target(folder, weightfs):
        copy(folder, f"quantised/{name}")
        files = ("config.json", "model.safetensors")
        return one_of(folder, {file: fixtures(f"quantised/{name}/{file}") for file in files})

    return target


def adapter(fixture, path, *names):
    def target(folder, weightfs):
        copy(folder, f"adapters/{fixture}/base")
        copy(folder / "adapter", f"adapters/{fixture}/adapter")
        seeds = {f"adapter/{x}": fixtures(f"adapters/{fixture}/adapter/{x}") for x in names}
        return one_of(folder, seeds)._replace(environment=(("FUZZ_LORA", str(folder / path)),))

    return target


def hf_names(folder, weightfs):
    target = one_file("model.gguf", "adapters/llama-cpp/base/*", "gguf/*.gguf")(folder, weightfs)
    return target._replace(environment=(("FUZZ_NAMES", "hf"),))


TARGETS = {
    **{name: quantised(name) for name in SCHEMES},
    "onnx-quantised": one_file("model.onnx", "quantised/*/model.onnx"),
    "peft": adapter("dora", "adapter", "adapter_config.json", "adapter_model.safetensors"),
    "peft-patterns": adapter("patterns", "adapter", "adapter_config.json"),
    **{
        f"peft-{name}": adapter(name, "adapter", "adapter_config.json", "adapter_model.safetensors")
        for name in ("tokens", "classifier", "experts", "stacked-experts")
    },
    "fp8-header": one_file("model.safetensors", "quantised/fp8-header/*"),
    "gguf-adapter": adapter("llama-cpp", "adapter/lora.gguf", "lora.gguf"),
    "hf-names": hf_names,
}
