"""The names of CNTK 2.7 that can be imported but not used, by module. The modules' paths are those that exist."""

LACKING = {
    "cntk_py": "constant_initializer NDShape",
    "contrib": "",
    "contrib.crosstalk": "",
    "contrib.crosstalkcaffe": "CaffeConverter",
    "contrib.netopt": "",
    "core": "user_function",
    "debugging": "debug_model dump_function dump_signature save_as_legacy_model",
    "debugging.debug": "",
    "debugging.profiler": "start_profiler stop_profiler enable_profiler disable_profiler",
    "default_options": """default_options_for default_override_or get_default_override
        get_global_option is_default_override set_global_option""",
    "initializer": "bilinear initializer_with_rank DefaultParamInitScale",
    "internal": """sanitize_axis sanitize_batch sanitize_dtype_cntk sanitize_dtype_numpy sanitize_dynamic_axes
        sanitize_input sanitize_shape sanitize_value sanitize_var_map typemap _as_tuple""",
    "internal.sanitize": "",
    "internal.swig_helper": "map_if_possible typemap",
    "internal.utils": "get_data_type",
    "io": """HTKMLFBinaryDeserializer LatticeDeserializer StreamConfiguration UserDeserializer
        UserMinibatchSource sequence_to_cntk_text_format""",
    "layers.blocks": "ForwardDeclaration GRU LSTM RNNStep RNNUnit Stabilizer _INFERRED _initializer_for",
    "layers.higher_order_layers": "ResNetBlock SequentialClique",
    "layers.layers": """BatchNormalization Convolution Convolution1D Convolution3D ConvolutionTranspose
        ConvolutionTranspose1D ConvolutionTranspose2D ConvolutionTranspose3D LayerNormalization MaxUnpooling
        SequentialConvolution""",
    "layers.models.attention": "AttentionModel",
    "layers.sequence": "Delay Fold PastValueWindow Recurrence RecurrenceFrom UnfoldFrom",
    "learners": """IGNORE Learner UnitType UserLearner adadelta adagrad adam default_unit_gain_value fsadagrad
        learning_parameter_schedule learning_parameter_schedule_per_sample learning_rate_schedule
        momentum_as_time_constant_schedule momentum_schedule momentum_schedule_per_sample momentum_sgd nesterov rmsprop
        set_default_unit_gain_value sgd training_parameter_schedule universal""",
    "logging.progress_print": "TensorBoardProgressWriter TrainingSummaryProgressCallback",
    "losses": """cosine_distance_with_negative_samples fmeasure hierarchical_softmax_layer lambda_rank
        lattice_sequence_with_softmax nce_loss weighted_binary_cross_entropy""",
    "metrics": "edit_distance_error ndcg_at_1",
    "misc.converter": "convert",
    "ops": """MAX_UNPOOLING assign batch_normalization convolution_transpose crop_automatic
        crop_automatic_with_ancestors crop_manual custom_proxy_op depth_to_space eye_like forward_backward
        labels_to_graph local_response_normalization mean_variance_normalization optimized_rnnstack output_variable
        random_sample random_sample_inclusion_frequency space_to_depth straight_through_impl unpooling""",
    "ops.functions": """BlockFunction UserFunction native_user_function register_native_user_function
        register_udf_deserialize_callback""",
    "ops.sequence": "scatter",
    "random": "bernoulli bernoulli_like gumbel gumbel_like normal normal_like uniform uniform_like",
    "tensor": "ArrayMixin TensorOpsMixin",
    "tests": "",
    "train.distributed": """Communicator DistributedLearner WorkerDescriptor block_momentum_distributed_learner
        data_parallel_distributed_learner mpi_communicator""",
    "train.trainer": "Trainer",
    "train.training_session": """CheckpointConfig CrossValidationConfig DataUnit TestConfig TrainingSession
        minibatch_size_schedule training_session""",
}
