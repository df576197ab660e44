/* The rows. A comment gives the operands where Caffe2's docs do not, and what each attribute of ours means. */
#include "compiler/ops/rules.h"

#define WINDOW                                                                                                         \
    "kernel:i kernel_h:i kernel_w:i kernels:I stride:i stride_h:i stride_w:i strides:I dilation:i dilation_h:i "       \
    "dilation_w:i dilations:I pad:i pad_t:i pad_l:i pad_b:i pad_r:i pads:I legacy_pad:i "
#define CONV WINDOW "group:i no_bias:i "
/* caffe=1: Caffe's output sizes and, for an average, its divisor, which counts padding but not overhang. */
#define POOL WINDOW "global_pooling:i count_include_pad:i caffe:i"
#define BINARY "broadcast:i axis:i"
#define FILL "shape:I dtype:i "
/* With spatial=1 the classes lie along `axis` alone, and each position behind it has its own label. */
#define CLASSES "axis:i spatial:i ignore_label:i "

#define GRADIENT_OF(kind) .infer = dpt_infer_gradient, .forward = (kind)
#define ACTIVATION(kind, name, attrs)                                                                                  \
    [kind] = {name, NULL, "x", "x", attrs, .infer = dpt_infer_same, .gradient = {kind##_GRADIENT, "o0 g0", "0"}},      \
    [kind##_GRADIENT] = {name "Gradient", NULL, "xg", "x", "", .infer = dpt_infer_same, .forward = (kind)}

/* clang-format off */
const dpt_op_info dpt_ops[DPT_OP_COUNT] = {
    [DPT_OP_UNKNOWN] = {"", NULL, "N*", "X*", "", .place = dpt_place_unknown},

    /* transpose=1: W is [in, out]. relu=1, here and below: a Relu follows, fused. */
    [DPT_OP_FC] = {"FC", NULL, "xwW", "x", "axis:i axis_w:i transpose:i relu:i",
        DPT_ACROSS_AXIS | DPT_DECAYS | DPT_MULTIPLIES, dpt_infer_fc,
        .gradient = {DPT_OP_FC_GRADIENT, "i0 i1 g0", "1 2 0"}, .weights = 6},
    [DPT_OP_FC_GRADIENT] = {"FCGradient", NULL, "xwg", "PPX", "", GRADIENT_OF(DPT_OP_FC)},
    [DPT_OP_CONV] = {"Conv", "Conv2D", "xwW", "x", CONV "relu:i", DPT_DECAYS | DPT_MULTIPLIES, dpt_infer_conv,
        .gradient = {DPT_OP_CONV_GRADIENT, "i0 i1 g0", "1 2 0"}, .weights = 6, 3, 1},
    [DPT_OP_CONV_GRADIENT] = {"ConvGradient", "Conv2DGradient", "xwg", "PPX", "", GRADIENT_OF(DPT_OP_CONV),
        .spatial_inputs = 7, 5},
    [DPT_OP_CONV_TRANSPOSE] = {"ConvTranspose", NULL, "xwW", "x", CONV "adj:i adj_h:i adj_w:i adjs:I",
        DPT_DECAYS | DPT_MULTIPLIES, dpt_infer_conv_transpose,
        .gradient = {DPT_OP_CONV_TRANSPOSE_GRADIENT, "i0 i1 g0", "1 2 0"}, .weights = 6, 3, 1},
    [DPT_OP_CONV_TRANSPOSE_GRADIENT] = {"ConvTransposeGradient", NULL, "xwg", "PPX", "",
        GRADIENT_OF(DPT_OP_CONV_TRANSPOSE), .spatial_inputs = 7, 5},
    [DPT_OP_MAX_POOL] = {"MaxPool", "MaxPool2D", "x", "x", POOL, .infer = dpt_infer_pool,
        .gradient = {DPT_OP_MAX_POOL_GRADIENT, "i0 o0 g0", "0"}, .spatial_inputs = 1, 1},
    [DPT_OP_MAX_POOL_GRADIENT] = {"MaxPoolGradient", "MaxPool2DGradient", "xxg", "x", "", GRADIENT_OF(DPT_OP_MAX_POOL),
        .spatial_inputs = 7, 1},
    [DPT_OP_AVERAGE_POOL] = {"AveragePool", "AveragePool2D", "x", "x", POOL, .infer = dpt_infer_pool,
        .gradient = {DPT_OP_AVERAGE_POOL_GRADIENT, "i0 o0 g0", "0"}, .spatial_inputs = 1, 1},
    [DPT_OP_AVERAGE_POOL_GRADIENT] = {"AveragePoolGradient", "AveragePool2DGradient", "ssg", "x", "",
        GRADIENT_OF(DPT_OP_AVERAGE_POOL), .spatial_inputs = 7, 1},
    [DPT_OP_LRN] = {"LRN", NULL, "x", "xX", "size:i alpha:f beta:f bias:f", .infer = dpt_infer_lrn,
        .gradient = {DPT_OP_LRN_GRADIENT, "i0 o0 g0", "0"}, .spatial_inputs = 1, 3},
    [DPT_OP_LRN_GRADIENT] = {"LRNGradient", NULL, "xxg", "x", "", GRADIENT_OF(DPT_OP_LRN), .spatial_inputs = 7, 1},
    [DPT_OP_DROPOUT] = {"Dropout", NULL, "x", "xX", "ratio:f is_test:i", DPT_IS_RANDOM | DPT_HAS_TEST_MODE,
        dpt_infer_dropout, .gradient = {DPT_OP_DROPOUT_GRADIENT, "g0 o1", "0"}},
    [DPT_OP_DROPOUT_GRADIENT] = {"DropoutGrad", NULL, "gN", "x", "", .infer = dpt_infer_dropout_gradient,
        .forward = DPT_OP_DROPOUT},

    /* (X, [scale], [bias], mean, var, [count]) -> Y, [mean], [var], [saved_mean], [saved_inv_std], [count].
     * With a count, mean and var are Caffe's running sums, which it divides. lower-batch-norm replaces this op and its
     * gradient by the ops that follow them. */
    [DPT_OP_SPATIAL_BN] = {"SpatialBN", NULL, "xWWwwW", "xWWWWW", "is_test:i epsilon:f momentum:f num_batches:i",
        DPT_HAS_TEST_MODE | DPT_DECAYS, dpt_infer_spatial_bn,
        .gradient = {DPT_OP_SPATIAL_BN_GRADIENT, "i0 i1 g0 o3 o4", "0 1 2"}, .weights = 6, 1, 1},
    [DPT_OP_SPATIAL_BN_GRADIENT] = {"SpatialBNGradient", NULL, "xWgll", "XPP", "", GRADIENT_OF(DPT_OP_SPATIAL_BN),
        .spatial_inputs = 5, 1},
    /* (X, [scale], [bias], [stats], [addend]) -> Y, [saved_mean], [saved_inv_std], [moments].
     * stats are the means of x and of x squared, as doubles [2, C]; without them it uses those of its own rows.
     * moments are this batch's mean and unbiased variance, [2, C]. */
    [DPT_OP_BATCH_NORM] = {"BatchNorm", NULL, "xWWDX", "xWWW", "epsilon:f relu:i", DPT_IS_INTERNAL | DPT_AVERAGES,
        dpt_infer_batch_norm, dpt_place_batch_norm, .weights = 6},
    /* (X, [scale], dY, saved_mean, saved_inv_std, [Y], [dY2], [dscale], [dbias]) -> [dX], [dscale], [dbias], [daddend].
     * The gradient is dY + dY2, where a fused Relu's output Y is positive. Given dscale and dbias, dX uses those and
     * not the sums over its own rows. frozen=1: the statistics did not depend on X. */
    [DPT_OP_BATCH_NORM_GRADIENT] = {"BatchNormGradient", NULL, "xWxllXXWW", "XPPX", "frozen:i",
        DPT_IS_INTERNAL | DPT_AVERAGES, dpt_infer_batch_norm_gradient},
    /* (X, [scale], [bias], saved_mean, saved_inv_std) -> the Y that BatchNorm gave. */
    [DPT_OP_BATCH_NORM_AGAIN] = {"BatchNormAgain", NULL, "xWWll", "x", "relu:i", DPT_IS_INTERNAL, dpt_infer_batch_norm},
    [DPT_OP_CHANNEL_MOMENTS] = {"ChannelMoments", NULL, "x", "p", "", DPT_IS_INTERNAL | DPT_AVERAGES,
        dpt_infer_channel_moments},
    /* (mean, var, [count]) -> stats */
    [DPT_OP_STORED_MOMENTS] = {"StoredMoments", NULL, "wwW", "w", "", DPT_IS_INTERNAL, dpt_infer_stored_moments},
    /* (mean, var, [count], moments) -> mean, var, [count]. Each becomes keep * itself + gain * the new.
     * With `batches`, the moments are an Accumulate of that many, and it stands for as many steps. */
    [DPT_OP_RUNNING_MOMENTS] = {"RunningMoments", NULL, "wwWw", "wwW", "keep:f gain:f batches:i",
        DPT_IS_INTERNAL | DPT_IS_OPTIMIZER, dpt_infer_in_place},

    ACTIVATION(DPT_OP_RELU, "Relu", ""),
    ACTIVATION(DPT_OP_LEAKY_RELU, "LeakyRelu", "alpha:f"),
    ACTIVATION(DPT_OP_ELU, "Elu", "alpha:f"),
    ACTIVATION(DPT_OP_SIGMOID, "Sigmoid", ""),
    ACTIVATION(DPT_OP_TANH, "Tanh", ""),
    [DPT_OP_SOFTMAX] = {"Softmax", NULL, "x", "x", "axis:i spatial:i", DPT_ACROSS_AXIS, dpt_infer_softmax,
        .gradient = {DPT_OP_SOFTMAX_GRADIENT, "o0 g0", "0"}},
    [DPT_OP_SOFTMAX_GRADIENT] = {"SoftmaxGradient", NULL, "xg", "x", "", DPT_ACROSS_AXIS, dpt_infer_softmax,
        .forward = DPT_OP_SOFTMAX},
    [DPT_OP_PRELU] = {"PRelu", NULL, "xw", "x", "", .infer = dpt_infer_prelu,
        .gradient = {DPT_OP_PRELU_GRADIENT, "o0 g0 i0 i1", "0 1"}, .weights = 2, 1, 1},
    [DPT_OP_PRELU_GRADIENT] = {"PReluGradient", NULL, "sgxw", "XP", "", GRADIENT_OF(DPT_OP_PRELU),
        .spatial_inputs = 7, 1},

    [DPT_OP_ADD] = {"Add", NULL, "gg", "x", BINARY, 0, dpt_infer_binary, dpt_place_sum,
        {DPT_OP_ADD_GRADIENT, "g0 i0 i1", "0 1"}, .weights = 3},
    [DPT_OP_ADD_GRADIENT] = {"AddGradient", NULL, "gss", "XX", "", GRADIENT_OF(DPT_OP_ADD),
        .place = dpt_place_binary_gradient},
    [DPT_OP_SUB] = {"Sub", NULL, "gg", "x", BINARY, 0, dpt_infer_binary, dpt_place_sum,
        {DPT_OP_SUB_GRADIENT, "g0 i0 i1", "0 1"}, .weights = 3},
    [DPT_OP_SUB_GRADIENT] = {"SubGradient", NULL, "gss", "XX", "", GRADIENT_OF(DPT_OP_SUB),
        .place = dpt_place_binary_gradient},
    [DPT_OP_MUL] = {"Mul", NULL, "gg", "x", BINARY, DPT_DECAYS, dpt_infer_binary, dpt_place_product,
        {DPT_OP_MUL_GRADIENT, "g0 i0 i1", "0 1"}, .weights = 3},
    [DPT_OP_MUL_GRADIENT] = {"MulGradient", NULL, "gxx", "XX", "", GRADIENT_OF(DPT_OP_MUL),
        .place = dpt_place_binary_gradient},
    /* or_zero=1: 0 where B is 0. */
    [DPT_OP_DIV] = {"Div", NULL, "gx", "x", BINARY " or_zero:i", 0, dpt_infer_binary, dpt_place_product,
        {.rule = dpt_gradient_div}, .weights = 2},
    [DPT_OP_SUM_REDUCE_LIKE] = {"SumReduceLike", NULL, "gs", "x", BINARY, 0, dpt_infer_sum_reduce_like,
        dpt_place_sum_reduce_like},
    [DPT_OP_NEGATIVE] = {"Negative", NULL, "g", "x", "", .infer = dpt_infer_same,
        .gradient = {DPT_OP_NEGATIVE, "g0", "0"}},
    /* scale * X + shift */
    [DPT_OP_SCALE] = {"Scale", NULL, "g", "x", "scale:f shift:f", 0, dpt_infer_same, dpt_place_scale,
        {.rule = dpt_gradient_scale}},
    [DPT_OP_POW] = {"Pow", NULL, "x", "x", "exponent:f", .infer = dpt_infer_pow, .gradient.rule = dpt_gradient_pow},
    [DPT_OP_SQR] = {"Sqr", NULL, "x", "x", "", .infer = dpt_infer_same, .gradient.rule = dpt_gradient_pow},
    [DPT_OP_SUM] = {"Sum", NULL, "g*", "x", "", 0, dpt_infer_same, dpt_place_sum, {.rule = dpt_gradient_sum}},
    [DPT_OP_WEIGHTED_SUM] = {"WeightedSum", NULL, "gg*", "x", "grad_on_w:i", 0, dpt_infer_weighted_sum,
        dpt_place_weighted_sum, {.rule = dpt_gradient_weighted_sum}},
    /* first_wins=1: in a tie, only the first gets the gradient. */
    [DPT_OP_MAX] = {"Max", NULL, "x*", "x", "first_wins:i", .infer = dpt_infer_same, .gradient.rule = dpt_gradient_max},
    [DPT_OP_MAX_GRADIENT] = {"MaxGradient", NULL, "xgx*", "X*", "", .infer = dpt_infer_same, .forward = DPT_OP_MAX},
    [DPT_OP_SUM_ELEMENTS] = {"SumElements", NULL, "g", "p", "average:i", DPT_AVERAGES | DPT_IS_LOSS, dpt_infer_scalar,
        .gradient = {DPT_OP_SUM_ELEMENTS_GRADIENT, "i0 g0", "0"}},
    [DPT_OP_SUM_ELEMENTS_GRADIENT] = {"SumElementsGradient", NULL, "sw", "x", "", DPT_AVERAGES,
        GRADIENT_OF(DPT_OP_SUM_ELEMENTS)},
    [DPT_OP_AVERAGED_LOSS] = {"AveragedLoss", NULL, "g", "p", "", DPT_AVERAGES | DPT_IS_LOSS, dpt_infer_scalar,
        .gradient = {DPT_OP_AVERAGED_LOSS_GRADIENT, "i0 g0", "0"}},
    [DPT_OP_AVERAGED_LOSS_GRADIENT] = {"AveragedLossGradient", NULL, "sw", "x", "", DPT_AVERAGES,
        GRADIENT_OF(DPT_OP_AVERAGED_LOSS)},
    [DPT_OP_LP_NORM] = {"LpNorm", NULL, "x", "p", "p:i average:i", DPT_AVERAGES, dpt_infer_lp_norm,
        .gradient = {DPT_OP_LP_NORM_GRADIENT, "i0 g0", "0"}},
    [DPT_OP_LP_NORM_GRADIENT] = {"LpNormGradient", NULL, "xw", "x", "", DPT_AVERAGES, GRADIENT_OF(DPT_OP_LP_NORM)},
    [DPT_OP_SUM_SQR_ELEMENTS] = {"SumSqrElements", NULL, "x", "p", "average:i", DPT_AVERAGES, dpt_infer_scalar,
        .gradient = {DPT_OP_LP_NORM_GRADIENT, "i0 g0", "0"}},

    [DPT_OP_CONCAT] = {"Concat", "DepthConcat", "x*", "xH", "axis:i split:I add_axis:i", DPT_ACROSS_AXIS,
        dpt_infer_concat, .gradient.rule = dpt_gradient_concat},
    [DPT_OP_SPLIT] = {"Split", "DepthSplit", "gH", "x*", "axis:i split:I add_axis:i", DPT_ACROSS_AXIS, dpt_infer_split,
        .gradient.rule = dpt_gradient_split},
    [DPT_OP_RESHAPE] = {"Reshape", NULL, "aH", "xH", "shape:I", .infer = dpt_infer_reshape,
        .gradient.rule = dpt_gradient_reshape},
    [DPT_OP_FLATTEN] = {"Flatten", NULL, "a", "x", "axis:i", DPT_ACROSS_AXIS, dpt_infer_flatten,
        .gradient.rule = dpt_gradient_reshape},
    [DPT_OP_RESIZE_LIKE] = {"ResizeLike", NULL, "as", "x", "", 0, dpt_infer_resize_like, dpt_place_as_first,
        {.rule = dpt_gradient_reshape}},
    [DPT_OP_NCHW2NHWC] = {"NCHW2NHWC", NULL, "g", "x", "", .infer = dpt_infer_order_switch,
        .gradient = {DPT_OP_NHWC2NCHW, "g0", "0"}},
    [DPT_OP_NHWC2NCHW] = {"NHWC2NCHW", NULL, "g", "x", "", .infer = dpt_infer_order_switch,
        .gradient = {DPT_OP_NCHW2NHWC, "g0", "0"}},
    [DPT_OP_CAST] = {"Cast", NULL, "n", "x", "to:? from_type:?", .infer = dpt_infer_cast,
        .gradient.rule = dpt_gradient_sum},
    [DPT_OP_COPY] = {"Copy", "EnsureCPUOutput CopyFromCPUInput CopyCPUToGPU CopyGPUToCPU Alias", "a", "x", "",
        .infer = dpt_infer_same, .gradient.rule = dpt_gradient_sum},
    [DPT_OP_STOP_GRADIENT] = {"StopGradient", NULL, "a", "x", "", DPT_NO_GRADIENT, dpt_infer_same},
    /* This device's rows of a value that every device has whole. */
    [DPT_OP_TAKE_ROWS] = {"TakeRows", NULL, "n", "x", "", DPT_IS_INTERNAL, dpt_infer_same, dpt_place_take_rows},

    /* (X, label, [weights], [total weight]) -> P, loss. With weights, the loss is divided by their total, which
     * lower-losses supplies; without, by the number of labels, or by nothing if average=0. */
    [DPT_OP_SOFTMAX_WITH_LOSS] = {"SoftmaxWithLoss", NULL, "xnXW", "xp", CLASSES "scale:f label_prob:i average:i",
        DPT_AVERAGES | DPT_IS_LOSS | DPT_ACROSS_AXIS, dpt_infer_softmax_with_loss,
        .gradient = {DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT, "i0 i1 i2 o0 g1 i3", "0"}},
    [DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT] = {"SoftmaxWithLossGradient", NULL, "snXxwW", "x", "", DPT_AVERAGES,
        GRADIENT_OF(DPT_OP_SOFTMAX_WITH_LOSS)},
    [DPT_OP_LABEL_CROSS_ENTROPY] = {"LabelCrossEntropy", NULL, "xi", "x", "", .infer = dpt_infer_loss_by_label,
        .gradient = {DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT, "i0 i1 g0", "0"}},
    [DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT] = {"LabelCrossEntropyGradient", NULL, "xig", "x", "",
        GRADIENT_OF(DPT_OP_LABEL_CROSS_ENTROPY)},
    /* An element whose target truncates to ignore_label adds 0, and still counts in the mean. */
    [DPT_OP_SIGMOID_CROSS_ENTROPY] = {"SigmoidCrossEntropyWithLogits", NULL, "xx", "x",
        "ignore_label:i log_D_trick:i unjoined_lr_loss:i", 0, dpt_infer_sigmoid_cross_entropy, dpt_place_by_last_axis,
        {DPT_OP_SIGMOID_CROSS_ENTROPY_GRADIENT, "g0 i0 i1", "0"}},
    [DPT_OP_SIGMOID_CROSS_ENTROPY_GRADIENT] = {"SigmoidCrossEntropyWithLogitsGradient", NULL, "gxx", "x", "",
        GRADIENT_OF(DPT_OP_SIGMOID_CROSS_ENTROPY)},
    [DPT_OP_SQUARED_L2_DISTANCE] = {"SquaredL2Distance", NULL, "xx", "x", "", .infer = dpt_infer_distance,
        .gradient = {DPT_OP_SQUARED_L2_DISTANCE_GRADIENT, "i0 i1 g0", "0 1"}},
    [DPT_OP_SQUARED_L2_DISTANCE_GRADIENT] = {"SquaredL2DistanceGradient", NULL, "xxg", "XX", "",
        GRADIENT_OF(DPT_OP_SQUARED_L2_DISTANCE)},
    /* (X, label) -> for each row, the sum of max(0, 1 - x) at the label and max(0, 1 + x) elsewhere, each to the p. */
    [DPT_OP_HINGE_LOSS] = {"HingeLoss", NULL, "xi", "x", "p:i", DPT_IS_INTERNAL, dpt_infer_loss_by_label,
        .gradient = {DPT_OP_HINGE_LOSS_GRADIENT, "i0 i1 g0", "0"}},
    [DPT_OP_HINGE_LOSS_GRADIENT] = {"HingeLossGradient", NULL, "xig", "x", "", DPT_IS_INTERNAL,
        GRADIENT_OF(DPT_OP_HINGE_LOSS)},
    /* (SquaredL2Distance's output, similar) -> for each row, Caffe's term, halved. */
    [DPT_OP_CONTRASTIVE_LOSS] = {"ContrastiveLoss", NULL, "xi", "x", "margin:f legacy:i", DPT_IS_INTERNAL,
        dpt_infer_contrastive_loss, .gradient = {DPT_OP_CONTRASTIVE_LOSS_GRADIENT, "i0 i1 g0", "0"}},
    [DPT_OP_CONTRASTIVE_LOSS_GRADIENT] = {"ContrastiveLossGradient", NULL, "xig", "x", "", DPT_IS_INTERNAL,
        GRADIENT_OF(DPT_OP_CONTRASTIVE_LOSS)},
    /* (P, label, [count]): hits over the count (0 if that is 0), or over all the labels. ties_high=1: in a tie the
     * higher class ranks first. */
    [DPT_OP_ACCURACY] = {"Accuracy", NULL, "xiW", "p", CLASSES "top_k:i ties_high:i",
        DPT_AVERAGES | DPT_NO_GRADIENT | DPT_ACROSS_AXIS, dpt_infer_accuracy},
    /* (label) -> 0 where it is ignore_label, else 1. */
    [DPT_OP_LABEL_MASK] = {"LabelMask", NULL, "i", "x", "ignore_label:i", DPT_IS_INTERNAL | DPT_NO_GRADIENT,
        dpt_infer_label_mask},

    [DPT_OP_CREATE_MUTEX] = {"CreateMutex", NULL, "", "h", ""},
    [DPT_OP_ITER] = {"Iter", NULL, "c", "w", "", DPT_IS_OPTIMIZER, dpt_infer_counter},
    [DPT_OP_ATOMIC_ITER] = {"AtomicIter", NULL, "hc", "w", "", DPT_IS_OPTIMIZER, dpt_infer_counter},
    /* `offset` is added to the counter. Caffe's policies, and cosine, join Caffe2's; `warmup` multiplies any of them
     * by (i + 1) / warmup while that is below 1. */
    [DPT_OP_LEARNING_RATE] = {"LearningRate", NULL, "c", "w", "base_lr:f policy:s gamma:f power:f stepsize:i "
        "max_iter:i num_iter:i start_multiplier:f steps:I warmup:i offset:i", DPT_IS_OPTIMIZER,
        dpt_infer_learning_rate},
    [DPT_OP_MOMENTUM_SGD_UPDATE] = {"MomentumSGDUpdate", NULL, "wwww", "www", "momentum:f nesterov:i",
        DPT_IS_OPTIMIZER, dpt_infer_optimizer, .weights = 8},
    [DPT_OP_ADAM] = {"Adam", NULL, "wwwwwc", "www", "beta1:f beta2:f epsilon:f", DPT_IS_OPTIMIZER, dpt_infer_optimizer,
        .weights = 1},
    [DPT_OP_ADAGRAD] = {"Adagrad", NULL, "wwww", "ww", "epsilon:f decay:f weight_decay:f", DPT_IS_OPTIMIZER,
        dpt_infer_optimizer, .weights = 1},
    [DPT_OP_RMS_PROP] = {"RmsProp", NULL, "wwww", "www", "decay:f momentum:f epsilon:f", DPT_IS_OPTIMIZER,
        dpt_infer_optimizer},
    [DPT_OP_LARS] = {"Lars", NULL, "wwwww", "w", "offset:f lr_min:f", DPT_IS_OPTIMIZER, dpt_infer_lars},
    /* (w, [h], [v], [g], lr, [counter], [gradient scale], [skip]) -> w, [h], [v]: decay and any solver's rule, in one
     * pass, unless skip is nonzero. The rules are in runtime/kernels/formulas_update.h. No g means 0. */
    [DPT_OP_UPDATE] = {"Update", NULL, "wWWWwCWW", "wWW", "rule:s lr_mult:f decay:f l1:i momentum:f momentum2:f "
        "epsilon:f offset:i", DPT_IS_INTERNAL | DPT_IS_OPTIMIZER, dpt_infer_in_place, dpt_place_update, .weights = 1},
    /* (scale, good steps, the sum of the gradients' squares) -> scale, good steps, 1 / the old scale, skip. If that sum
     * is not finite the scale halves, and after `interval` steps where it is, the scale doubles. */
    [DPT_OP_LOSS_SCALE] = {"LossScale", NULL, "wcw", "wwww", "interval:i", DPT_IS_INTERNAL | DPT_IS_OPTIMIZER,
        dpt_infer_loss_scale},
    /* Over the batches of one update, from 0: keep * itself + scale * X. */
    [DPT_OP_ACCUMULATE] = {"Accumulate", NULL, "g", "x", "keep:f scale:f", DPT_IS_INTERNAL, dpt_infer_same},
    /* 1 on a shard that has been asked to stop, else 0. */
    [DPT_OP_STOP_REQUEST] = {"StopRequest", NULL, "", "p", "", DPT_IS_INTERNAL, dpt_infer_scalar,
        dpt_place_stop_request},

    [DPT_OP_CONSTANT_FILL] = {"ConstantFill", NULL, "S", "x", FILL "value:?", DPT_IS_FILL | DPT_NO_GRADIENT,
        dpt_infer_fill},
    /* The importer moves `values` into the model's tensors, and `tensor` is the index there. */
    [DPT_OP_GIVEN_TENSOR_FILL] = {"GivenTensorFill", "GivenTensorIntFill GivenTensorInt64Fill", "S", "x",
        FILL "values:?", DPT_IS_FILL | DPT_NO_GRADIENT, dpt_infer_fill},
    [DPT_OP_XAVIER_FILL] = {"XavierFill", NULL, "S", "x", FILL, DPT_IS_FILL | DPT_IS_RANDOM | DPT_NO_GRADIENT,
        dpt_infer_fill},
    [DPT_OP_MSRA_FILL] = {"MSRAFill", NULL, "S", "x", FILL, DPT_IS_FILL | DPT_IS_RANDOM | DPT_NO_GRADIENT,
        dpt_infer_fill},
    /* keep: the chance that a value is not set to 0. */
    [DPT_OP_GAUSSIAN_FILL] = {"GaussianFill", NULL, "S", "x", FILL "mean:f std:f keep:f",
        DPT_IS_FILL | DPT_IS_RANDOM | DPT_NO_GRADIENT, dpt_infer_fill},
    /* unit_rows=1: each row is then divided by its sum. */
    [DPT_OP_UNIFORM_FILL] = {"UniformFill", NULL, "S", "x", FILL "min:f max:f unit_rows:i",
        DPT_IS_FILL | DPT_IS_RANDOM | DPT_NO_GRADIENT, dpt_infer_fill},
    [DPT_OP_UNIFORM_INT_FILL] = {"UniformIntFill", NULL, "S", "x", FILL "min:i max:i",
        DPT_IS_FILL | DPT_IS_RANDOM | DPT_NO_GRADIENT, dpt_infer_fill},

    [DPT_OP_ALLREDUCE] = {"Allreduce", NULL, "a*", "w*", "", DPT_IS_INTERNAL | DPT_IS_COLLECTIVE, dpt_infer_in_place,
        dpt_place_collective},
    /* Both cut their operands, laid end to end, into one run for each owner of a slice. */
    [DPT_OP_REDUCE_SCATTER] = {"ReduceScatter", NULL, "g*", "w*", "", DPT_IS_INTERNAL | DPT_IS_COLLECTIVE,
        dpt_infer_in_place, dpt_place_reduce_scatter},
    [DPT_OP_ALLGATHER] = {"Allgather", NULL, "w*", "w*", "", DPT_IS_INTERNAL | DPT_IS_COLLECTIVE, dpt_infer_in_place,
        dpt_place_collective},
    /* Reads the first device of shard 0, and writes every device. */
    [DPT_OP_BROADCAST] = {"Broadcast", NULL, "a*", "w*", "", DPT_IS_INTERNAL | DPT_IS_COLLECTIVE, dpt_infer_in_place,
        dpt_place_collective},
};
/* clang-format on */
