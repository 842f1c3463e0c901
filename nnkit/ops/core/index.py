"""Which module of `nnkit.ops` registers which operators. `make index` writes this."""

# fmt: off
DEFINED_IN = {
    "circle.arithmetic": (
        "Atan2 FloorDiv FloorMod Hypot circle.Bitcast circle.ComplexPart circle.Rfft2D "
        "circle.RightShift"
    ),
    "circle.layers": (
        "circle.FakeQuant circle.InstanceNorm circle.L2Normalization circle.L2Pool "
        "circle.LocalResponseNormalization circle.RmsNorm circle.RoPE"
    ),
    "circle.lookup": (
        "circle.ArgMinMax circle.Bucketize circle.EmbeddingLookup circle.HashtableFind "
        "circle.HashtableLookup circle.OneHot circle.TopK"
    ),
    "circle.rnn": "circle.LSTM circle.RNN circle.SVDF",
    "circle.scatter": (
        "circle.BroadcastArgs circle.Dilate circle.DynamicUpdateSlice circle.MatrixDiag "
        "circle.MatrixSetDiag circle.ScatterNd circle.SegmentSum circle.SparseToDense "
        "circle.UnsortedSegmentReduce"
    ),
    "circle.slice": (
        "circle.BatchToSpace circle.Reverse circle.Slice circle.SpaceToBatch circle.Split "
        "circle.StridedSlice circle.Unpack"
    ),
    "circle.stablehlo": "stablehlo.Gather stablehlo.ReduceWindow stablehlo.Scatter",
    "math.activations": (
        "Acos Acosh Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor "
        "Celu Cosh IsInf Mean Mish Mod Modulo Remainder Selu ShiftLeft ShiftRight Shrink Sinh "
        "Swish Tan"
    ),
    "math.cast": "BitCast Cast CastLike",
    "math.einsum": "Einsum",
    "math.elementwise": (
        "Abs Add And Ceil Clip Cos Div Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual "
        "HardSigmoid HardSwish IntegerPow IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Min Mul "
        "Neg Not NotEqual Or PRelu Pow Reciprocal Relu Round RoundAway Rsqrt Sigmoid Sign Sin "
        "Softplus Softsign Sqrt SquaredDifference Sub Sum Tanh ThresholdedRelu Where Xor "
        "circle.Select"
    ),
    "math.fft": "DFT FFT MelWeightMatrix STFT",
    "math.matmul": "Det Gemm MatMul circle.BatchMatMul circle.FullyConnected",
    "math.random": "Bernoulli Dropout Multinomial RandomNormalLike RandomUniformLike",
    "math.reduce": (
        "CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
        "ReduceMin ReduceProd ReduceSum ReduceSumSquare"
    ),
    "math.sort": "ArgMax ArgMin Compress Hardmax NonZero NonZeroPositions TopK Unique",
    "microsoft.attention": (
        "microsoft.Attention microsoft.GroupQueryAttention microsoft.MultiHeadAttention "
        "microsoft.RotaryEmbedding"
    ),
    "microsoft.layers": (
        "microsoft.EmbedLayerNormalization microsoft.FusedMatMul microsoft.NhwcGlobalAveragePool "
        "microsoft.SkipLayerNormalization"
    ),
    "microsoft.qgemm": "microsoft.QGemm",
    "microsoft.text": "microsoft.MurmurHash3 microsoft.Tokenizer",
    "ml.distances": "ml.SquaredDistances",
    "ml.encoders": "ml.CategoryMapper ml.FindKeys ml.LabelEncoder ml.OneHotEncoder",
    "ml.features": (
        "ml.ArrayFeatureExtractor ml.Binarizer ml.FeatureVectorizer ml.Imputer ml.Normalizer "
        "ml.Scaler"
    ),
    "ml.linear": "ml.LinearClassifier ml.LinearRegressor",
    "ml.maps": "ml.CastMap ml.DictVectorizer ml.ZipMap",
    "ml.svm": "ml.CouplePairs ml.SVMClassifier ml.SVMRegressor",
    "ml.trees": "ml.TreeEnsemble ml.TreeEnsembleClassifier ml.TreeEnsembleRegressor ml.TreeScores",
    "nn.attention": "Attention RotaryEmbedding",
    "nn.cache": "TensorScatter UpdateCache",
    "nn.conv": "Conv ConvTranspose",
    "nn.fused_attention": "FloatWhere FusedAttention",
    "nn.grid_sample": "DeformConv GridSample MaxRoiPool RoiAlign",
    "nn.nms": (
        "NonMaxSuppression SuppressedPositions circle.DetectionPostProcess "
        "circle.NonMaxSuppression"
    ),
    "nn.norm": (
        "BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization "
        "LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization RMSNormalization "
        "Softmax Standardize circle.Softmax"
    ),
    "nn.pool": (
        "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool "
        "MaxPoolWithIndices SumPool"
    ),
    "nn.resize": "Resample ResampleImage Resize",
    "nn.rnn": "GRU LSTM RNN",
    "nn.unpool": "Col2Im MaxUnpool",
    "quant.bit_packing": "DequantizePacked PackCodes UnpackCodes",
    "quant.conv_matmul": "circle.BlockFullyConnected",
    "quant.fixed_point": (
        "DoubledHighProduct HighProduct LeadingZeros Rescale RescaleDouble RescaleLong "
        "RescaleSmall ShiftAndHalve ShiftDown ShiftRounded"
    ),
    "quant.integer_matmul_conv": (
        "ConvInteger ExactConv ExactMatMul Int8Conv Int8MatMul MatMulInteger"
    ),
    "quant.integer_weights": "DequantizeWeights PackedGather circle.GgmlFullyConnected",
    "quant.long_matmul_conv": "LongConv LongConvTranspose LongMatMul",
    "quant.lut": "LookUp",
    "quant.pool_resize": "StoredBilinear WideSumPool",
    "quant.qdq": (
        "DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear "
        "RoundedMul"
    ),
    "quant.reduce_softmax": "CenteredSum",
    "quant.requantize": "Requantize",
    "quant.weight_only": (
        "PackedMatMul circle.BlockEmbeddingLookup microsoft.GatherBlockQuantized "
        "microsoft.MatMulIntegerToFloat microsoft.MatMulNBits"
    ),
    "tensor.control_flow": "Fused If Loop Opaque PlannedIf PlannedLoop ReadValues Scan",
    "tensor.depth_space": "DepthToSpace SpaceToDepth",
    "tensor.scatter": (
        "EyeLike GatherElements OneHot ReverseSequence ScatterElements ScatterND Trilu"
    ),
    "tensor.sequence": (
        "ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt "
        "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength "
        "SplitToSequence"
    ),
    "tensor.shape": (
        "Concat ConstantOfShape Expand Flatten Identity MoveAxis Range Reshape Shape Size Split "
        "Squeeze Stack Tile Transpose Unsqueeze"
    ),
    "tensor.slice_gather_pad": "Gather GatherND Pad Slice",
    "tensor.string": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer",
    "tensor.variable": "ReadVariable",
}

QUANTIZED_IN = {
    "quant.conv_matmul": "Conv ConvTranspose circle.BatchMatMul circle.FullyConnected",
    "quant.elementwise": (
        "Add Div Equal Greater GreaterOrEqual LeakyRelu Less LessOrEqual Mul Neg NotEqual PRelu "
        "SquaredDifference Sub"
    ),
    "quant.lut": "Abs Elu Exp Gelu HardSwish Log Rsqrt Sigmoid Sqrt Tanh",
    "quant.pool_resize": "AveragePool Max MaxPool Min Resize",
    "quant.reduce_softmax": (
        "ArgMax ArgMin LogSoftmax ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Softmax "
        "TopK circle.L2Normalization circle.Softmax"
    ),
    "quant.requantize": "Clip Concat Relu Requantize",
    "quant.rnn": "circle.LSTM circle.RNN circle.SVDF",
}
