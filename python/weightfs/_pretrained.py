"""Loading through transformers' from_pretrained."""

import os
from collections.abc import Mapping
from typing import Any

from ._process import Error, Source
from ._safe_open import safe_open

# Keywords that are transformers' own. So is dtype, unless it is spelled as the option is.
_PASSED_ON = """
    attn_implementation config device_map generation_config max_memory offload_folder
    quantization_config torch_dtype trust_remote_code
""".split()
_OWN_DTYPES = "f32", "bf16", "f16"


def from_pretrained(
    cls: Any, source: Source, *, extra: Mapping[str, Any] = {}, **options: object
) -> Any:
    """Load a model, tokenizer, processor or configuration class of transformers from SOURCE.

    `extra` holds further keywords for the class's own from_pretrained.
    """
    import tempfile
    from pathlib import Path

    passed = {name: options.pop(name) for name in _PASSED_ON if name in options}
    if "dtype" in options and options["dtype"] not in _OWN_DTYPES:
        passed["dtype"] = options.pop("dtype")
    # Models and their Auto classes have no base in common.
    is_model = hasattr(cls, "state_dict") or hasattr(cls, "from_config")
    with (
        safe_open(source, "pt" if is_model else "np", "cpu", **options) as model,
        tempfile.TemporaryDirectory(prefix="weightfs-") as folder,
    ):
        for name, content in model.files().items():
            _write(folder, name, content)
        if not is_model:
            return cls.from_pretrained(folder, **passed, **extra)
        from ._models import load_model

        return load_model(cls, model, Path(folder), passed, dict(extra))


def _write(folder: str, name: str, content: bytes) -> None:
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(folder + os.sep):  # the child has parsed the model, so is not trusted
        raise Error(f"{name!r} is no name for a model's file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
