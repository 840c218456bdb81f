"""An exported merge gives the logits of its base with the adapter loaded by PEFT."""

import json
import subprocess

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForQuestionAnswering,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

MODEL = "distilbert/distilgpt2"
VOCABULARY = 50257
NEW_TOKENS = [VOCABULARY, VOCABULARY + 1]
CLASSES = {
    "CAUSAL_LM": AutoModelForCausalLM,
    "SEQ_CLS": AutoModelForSequenceClassification,
    "TOKEN_CLS": AutoModelForTokenClassification,
    "QUESTION_ANS": AutoModelForQuestionAnswering,
    "SEQ_2_SEQ_LM": AutoModelForSeq2SeqLM,
    None: AutoModelForImageTextToText,
    "masked": AutoModelForMaskedLM,
}


def outputs(model, inputs):
    result = model.eval()(**inputs)
    return result.start_logits if "start_logits" in result else result.logits


class Tuning:
    """Trains an adapter, and keeps what PEFT computes once it has loaded it into a fresh base."""

    def __init__(self, base, folder, inputs, added=0, labels=None, task_type="CAUSAL_LM", **lora):
        self.base, self.folder, self.inputs = base, folder, inputs
        self.kind, self.added = CLASSES[task_type], added
        self.options = {"num_labels": labels} if labels else {}
        saving = {"save_embedding_layers": lora.pop("save_embedding_layers", "auto")}
        edits = lora.pop("edits", {})
        task_type = None if task_type == "masked" else task_type
        torch.manual_seed(0)
        model = get_peft_model(self.fresh(), LoraConfig(r=2, task_type=task_type, **lora))
        untrained = outputs(model, inputs).detach()
        optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.02)
        for _ in range(2):
            optimizer.zero_grad()
            (outputs(model, inputs) * torch.randn_like(untrained)).sum().backward()
            optimizer.step()
        model.save_pretrained(folder / "adapter", **saving)
        config = folder / "adapter/adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | edits))
        with torch.no_grad():
            loaded = PeftModel.from_pretrained(self.fresh(), folder / "adapter")
            self.expected = outputs(loaded, inputs)
        assert not torch.allclose(self.expected, untrained, atol=1e-3)

    def fresh(self):
        model = self.kind.from_pretrained(self.base, **self.options)
        if self.added:
            size = model.get_input_embeddings().num_embeddings + self.added
            model.resize_token_embeddings(size, mean_resizing=False)
        return model

    def export(self, weightfs):
        """Checks the export, and gives its config.json."""
        out = self.folder / "out"
        lora = f"lora={self.folder}/adapter"
        subprocess.run([weightfs, "export", self.base, out, "-o", lora], check=True)
        model, report = self.kind.from_pretrained(out, output_loading_info=True)
        assert not report["missing_keys"] and not report["mismatched_keys"]
        config = json.loads((out / "config.json").read_text())
        assert config["architectures"] == [type(model).__name__]
        with torch.no_grad():
            scale = self.expected.abs().max().item()
            served = outputs(model, self.inputs)
            torch.testing.assert_close(served, self.expected, rtol=0, atol=2e-5 * scale)
        return config


@pytest.fixture
def published(hub_model):
    return hub_model(MODEL, "model.safetensors", "*config.json", "tokenizer.json", "vocab.json")


TIED = {"ensure_weight_tying": True}
ON_PUBLISHED = {
    "embedding-replaced": (False, {"modules_to_save": ["wte"]}),
    "embedding-adapted": (False, {"target_modules": ["wte", "c_attn"]}),
    "head-replaced": (False, {"modules_to_save": ["lm_head"]}),
    "head-adapted": (False, {"target_modules": ["lm_head", "c_proj"]}),
    "both-replaced": (False, {"modules_to_save": ["lm_head"], **TIED}),
    "resized": (True, {"added": 2}),
    "resized-and-replaced": (False, {"added": 2, "modules_to_save": ["wte", "lm_head"]}),
    "tokens": (True, {"trainable_token_indices": [13, 464]}),
    "new-tokens": (True, {"added": 2, "trainable_token_indices": NEW_TOKENS}),
    "new-tokens-alone": (
        True,
        {"added": 2, "trainable_token_indices": NEW_TOKENS[::-1], "save_embedding_layers": False},
    ),
    "classifier": (True, {"task_type": "SEQ_CLS", "labels": 3}),
    "reward": (True, {"task_type": "SEQ_CLS", "labels": 1}),
    "tagger": (True, {"task_type": "TOKEN_CLS", "labels": 5}),
}


@pytest.mark.parametrize("name", ON_PUBLISHED)
def test_an_adapter_of_a_published_tied_model(name, published, tmp_path, weightfs):
    stays_tied, settings = ON_PUBLISHED[name]
    tokens = [464, 2068, 7586, 21831, 13] + (NEW_TOKENS if "added" in settings else [])
    settings = {"target_modules": ["c_attn"], "fan_in_fan_out": True} | settings
    tuning = Tuning(published, tmp_path, {"input_ids": torch.tensor([tokens])}, **settings)
    config = tuning.export(weightfs)
    assert config.get("tie_word_embeddings", True) == stays_tied
    assert config["vocab_size"] == VOCABULARY + tuning.added


def test_the_export_has_the_adapters_tokenizer(published, tmp_path, weightfs):
    inputs = {"input_ids": torch.tensor([[464, *NEW_TOKENS]])}
    tuning = Tuning(published, tmp_path, inputs, added=2, target_modules=["c_attn"])
    tokenizer = AutoTokenizer.from_pretrained(published)
    tokenizer.add_tokens(["<ask>", "<say>"])
    tokenizer.chat_template = "<ask>{{ messages[0].content }}<say>"
    tokenizer.save_pretrained(tmp_path / "adapter")
    tuning.export(weightfs)
    exported = AutoTokenizer.from_pretrained(tmp_path / "out")
    chat = exported.apply_chat_template([{"role": "user", "content": "The"}])
    assert chat["input_ids"] == [NEW_TOKENS[0], 464, NEW_TOKENS[1]]


TEXT = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
SHARING = TEXT | {"tie_word_embeddings": True}
EXPERTS = TEXT | {"num_local_experts": 3, "num_experts_per_tok": 2}
SQUARE = EXPERTS | {"intermediate_size": 16}
QWEN_MOE = TEXT | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
GEMMA = {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4}
QWEN_VL = {
    "text_config": TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2]}},
    "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2},
}
T5 = {"vocab_size": 40, "d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
FUSED = {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
LINEAR = {"target_modules": "all-linear"}
MULTIMODAL = {"task_type": None, **LINEAR}
MLP = {"target_modules": ["gate_proj", "up_proj", "down_proj"]}
SCORING = {"task_type": "SEQ_CLS", "labels": 3, "added": 2}
SSM = {"mamba_dt_rank": 4, "num_experts": 1, "attn_layer_period": 2, "attn_layer_offset": 1}
# B starts at random, as it would otherwise stay 0 in a module that is never called.
BYPASSED = {"target_modules": ["in_proj", "dt_proj"], "init_lora_weights": False, "lora_alpha": 64}
EVERYTHING = {
    "target_modules": ["embed_tokens", "lm_head", "q_proj", "v_proj", "up_proj"],
    "bias": "lora_only",
}
EDITS = {
    "list": {"target_modules": ["self_attn.q_proj", "model.layers.1.mlp.up_proj", "_proj"]},
    "expression": {"target_modules": r"^(?!.*\.0\.).*?\.[qv]_proj", "layers_pattern": None},
    "all-linear": LINEAR,
    "default": {"target_modules": None},
    "excluded": {"exclude_modules": ["1.mlp.up_proj", "lm_head"]},
    "excluded-expression": {"exclude_modules": r".*\d\.self_attn.*"},
    "layer": {"layers_to_transform": 0},
    "layers": {
        "target_modules": ["v_proj", "model.layers.0.mlp.up_proj"],
        "layers_to_transform": [1],
        "layers_pattern": ["h", "layers"],
    },
}
ON_SMALL = {
    **{
        f"edited-{name}": (
            "LlamaForCausalLM",
            TEXT | {"attention_bias": True},
            {"edits": edits, **EVERYTHING},
        )
        for name, edits in EDITS.items()
    },
    "edited-tied": (
        "LlamaForCausalLM",
        SHARING,
        {"edits": {"exclude_modules": ["embed_tokens"]}, **EVERYTHING},
    ),
    "edited-gemma3": (
        "Gemma3ForConditionalGeneration",
        GEMMA,
        {"edits": {"exclude_modules": r"model\.language_model\.layers\.0\..*"}, **MULTIMODAL},
    ),
    "edited-mixtral": (
        "MixtralForCausalLM",
        EXPERTS,
        {"edits": {"layers_to_transform": [1]}, **LINEAR},
    ),
    "jamba": ("JambaForCausalLM", TEXT | SSM, BYPASSED),
    "mamba": ("MambaForCausalLM", TEXT, BYPASSED),
    "falcon-mamba": ("FalconMambaForCausalLM", TEXT, BYPASSED),
    "qwen3-moe": ("Qwen3MoeForCausalLM", QWEN_MOE, MLP),
    "qwen3-moe-square": (
        "Qwen3MoeForCausalLM",
        QWEN_MOE,
        {**FUSED, "target_parameters": ["gate_up_proj"]},
    ),
    "mixtral": ("MixtralForCausalLM", SQUARE, {"target_modules": ["w1", "w2", "w3", "gate"]}),
    "mixtral-linear": ("MixtralForCausalLM", EXPERTS, {"use_rslora": True, **LINEAR}),
    "gpt-oss": ("GptOssForCausalLM", SQUARE, FUSED),
    "gemma3": ("Gemma3ForConditionalGeneration", GEMMA, MULTIMODAL),
    "gemma3-head": (
        "Gemma3ForConditionalGeneration",
        GEMMA,
        {"modules_to_save": ["lm_head"], "added": 2, "save_embedding_layers": True, **MULTIMODAL},
    ),
    "gemma3-embedding": ("Gemma3ForCausalLM", TEXT, {"target_modules": ["embed_tokens"]}),
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": TEXT, "vision_config": VISION},
        {"modules_to_save": ["multi_modal_projector"], **MULTIMODAL},
    ),
    "qwen2.5-vl": ("Qwen2_5_VLForConditionalGeneration", QWEN_VL, MULTIMODAL),
    "llama-resized": (
        "LlamaForCausalLM",
        TEXT,
        {"added": 3, "modules_to_save": ["embed_tokens"], **MLP},
    ),
    "llama-shrunk": ("LlamaForCausalLM", TEXT, {"added": -3, **MLP}),
    "llama-tokens": (
        "LlamaForCausalLM",
        TEXT,
        {"trainable_token_indices": {"embed_tokens": [2], "lm_head": [5, 1]}, **MLP},
    ),
    "llama-tied-tokens": (
        "LlamaForCausalLM",
        SHARING,
        {"trainable_token_indices": {"embed_tokens": [2], "lm_head": [5, 1]}, **MLP},
    ),
    "llama-tied-resized": (
        "LlamaForCausalLM",
        SHARING,
        {"added": 3, "target_modules": ["embed_tokens"]},
    ),
    "llama-kept-tied": ("LlamaForCausalLM", SHARING, {"modules_to_save": ["lm_head"], **TIED}),
    "llama-adapted-tied": (
        "LlamaForCausalLM",
        SHARING,
        {"target_modules": ["embed_tokens"], **TIED},
    ),
    "llama-classifier": ("LlamaForCausalLM", TEXT, SCORING | MLP),
    "neox-tied": (
        "GPTNeoXForCausalLM",
        SHARING,
        {"modules_to_save": ["embed_in"], **LINEAR},
    ),
    "roberta": ("RobertaForMaskedLM", TEXT, SCORING),
    "bert-answers": (
        "BertForPreTraining",
        TEXT,
        {"task_type": "QUESTION_ANS", "target_modules": ["word_embeddings"]},
    ),
    "distilbert": (
        "DistilBertForMaskedLM",
        {"vocab_size": 40, "dim": 12, "n_layers": 1},
        {"target_modules": ["q_lin"], **SCORING},
    ),
    "masked-embedding": (
        "BertForMaskedLM",
        TEXT,
        {"task_type": "masked", "target_modules": ["word_embeddings"]},
    ),
    "masked-resized": ("BertForMaskedLM", TEXT, {"task_type": "masked", "added": 2}),
    "masked-head": (
        "RobertaForMaskedLM",
        TEXT,
        {"task_type": "masked", "modules_to_save": ["lm_head"]},
    ),
    "masked-decoder": (
        "BertForMaskedLM",
        TEXT,
        {"task_type": "masked", "modules_to_save": ["decoder"], "bias": "all"},
    ),
    "masked-distilled": (
        "DistilBertForMaskedLM",
        {"vocab_size": 40, "dim": 12, "n_layers": 1},
        {"task_type": "masked", "target_modules": ["vocab_projector"]},
    ),
    "t5-resized": ("T5ForConditionalGeneration", T5, {"task_type": "SEQ_2_SEQ_LM", "added": 2}),
}


@pytest.mark.parametrize("name", ON_SMALL)
def test_an_adapter_of_each_family(name, tmp_path, weightfs):
    class_name, sizes, settings = ON_SMALL[name]
    kind = getattr(transformers, class_name)
    torch.manual_seed(1)
    kind(kind.config_class(**json.loads(json.dumps(sizes)))).save_pretrained(tmp_path / "base")
    inputs = {"input_ids": torch.tensor([[5, 2, 7, 30, 9]])}
    if "T5" in class_name:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    Tuning(tmp_path / "base", tmp_path, inputs, **settings).export(weightfs)
