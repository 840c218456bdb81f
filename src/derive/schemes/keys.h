/*
 * Keys that several schemes' configurations have. Each is read, or changes no stored value: it says
 * how the codes were chosen, which kernel runs them, or what the tensors show anyway.
 */
#ifndef DERIVE_SCHEMES_KEYS_H
#define DERIVE_SCHEMES_KEYS_H

/* Any scheme's: which modules are packed, and what happens to activations. */
#define COMMON_KEYS                                                                                \
    "quant_method dequantize modules_to_not_convert modules_to_convert ignored_layers ignore "     \
    "exclude_modules activation_scheme kv_cache_scheme packed_modules_mapping "

/* GPTQModel writes these under each of its methods. */
#define GPTQMODEL_KEYS                                                                             \
    "method bits group_size desc_act sym lm_head format checkpoint_format pack_dtype meta "        \
    "dynamic "

/* transformers' GPTQConfig, from which its AwqConfig derives; AutoGPTQ's and Optimum's. */
#define CALIBRATION_KEYS                                                                           \
    "act_group_aware backend batch_size block_name_to_quantize cache_block_outputs damp_percent "  \
    "damp_auto_increment dataset disable_exllama exllama_config max_input_length model_seqlen "    \
    "model_file_base_name model_name_or_path module_name_preceding_first_block mse "               \
    "modules_in_block_to_quantize pad_token_id static_groups tokenizer true_sequential "           \
    "use_cuda_fp16 use_exllama "

/* AutoRound adds these when it exports to another's format. */
#define AUTOROUND_KEYS                                                                             \
    "autoround_version provider amp data_type enable_minmax_tuning enable_norm_bias_tuning "       \
    "enable_quanted_input gradient_accumulate_steps iters low_gpu_mem_usage lr minmax_lr "         \
    "n_samples nsamples seqlen scale_dtype train_bs quant_block_list to_quant_block_names "        \
    "extra_config regex_config supported_types model_free packing_format act_bits act_data_type "  \
    "act_dynamic act_group_size act_sym static_attention_dtype static_attention_granularity "      \
    "static_kv_dtype static_kv_granularity attention_input_activations "

#endif
