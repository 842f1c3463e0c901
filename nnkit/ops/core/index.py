"""Which module of `nnkit.ops` registers which operators. `make index` writes this."""

# fmt: off
DEFINED_IN = {
    "circle.arithmetic": (
        "Atan2 ComplexPart FloorDiv FloorMod Hypot RealFft2D Reinterpret RightShift"
    ),
    "circle.layers": (
        "FakeQuantize InstanceNorm L2Normalize LocalResponse RmsNorm RootMeanSquarePool "
        "RotateHalves"
    ),
    "circle.lookup": "ArgExtreme Bucketize Indicator Largest MapLookup ScaledLookup TableLookup",
    "circle.rnn": "LstmLayer RnnLayer Svdf",
    "circle.scatter": (
        "BroadcastShapes Diagonal Dilate ReduceSegments ScatterSum SegmentSum SetDiagonal "
        "SparseToDense UpdateSlice"
    ),
    "circle.slice": "BatchToSpace Reverse SizedSlice SpaceToBatch SplitAlong StridedSlice Unstack",
    "circle.stablehlo": "GatherWindows ReduceWindows ScatterWindows",
    "math.activations": (
        "Acos Acosh Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor "
        "Celu Cosh IsInf Mean Mish Mod Modulo Remainder Selu ShiftLeft ShiftRight Shrink Sinh "
        "Swish Tan"
    ),
    "math.cast": "BitCast Cast CastLike",
    "math.einsum": "Einsum",
    "math.elementwise": (
        "Abs Add And Ceil Clip Cos Div Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual "
        "HardSigmoid HardSwish IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Min Mul Neg Not "
        "NotEqual Or PRelu Pow Reciprocal Relu Round RoundAway Rsqrt Select Sigmoid Sign Sin "
        "Softplus Softsign Sqrt SquaredDifference Sub Sum Tanh ThresholdedRelu Where WholePow Xor"
    ),
    "math.fft": "DFT FFT MelWeightMatrix STFT",
    "math.matmul": "BatchMatMul Det FullyConnected Gemm MatMul",
    "math.random": "Bernoulli Dropout Multinomial RandomNormalLike RandomUniformLike",
    "math.reduce": (
        "CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
        "ReduceMin ReduceProd ReduceSum ReduceSumSquare"
    ),
    "math.sort": "ArgMax ArgMin Compress Hardmax NonZero TopK Unique",
    "microsoft.attention": (
        "GroupQueryAttention JoinedAttention MultiHeadAttention OffsetRotaryEmbedding"
    ),
    "microsoft.layers": "ChannelMeans EmbedLayerNormalization FusedMatMul SkipNormalization",
    "nn.attention": "Attention RotaryEmbedding TensorScatter",
    "nn.conv": "Conv ConvTranspose",
    "nn.fused_attention": "Attend Choose",
    "nn.grid_sample": "DeformConv GridSample MaxRoiPool RoiAlign",
    "nn.nms": "DetectBoxes NonMaxSuppression PaddedSuppression",
    "nn.norm": (
        "BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization "
        "LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization RMSNormalization "
        "ScaledSoftmax Softmax Standardize"
    ),
    "nn.pool": "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool SumPool",
    "nn.resize": "Resample ResampleImage Resize",
    "nn.rnn": "GRU LSTM RNN",
    "nn.unpool": "Col2Im MaxUnpool",
    "quant.bit_packing": "DequantizePacked PackCodes UnpackCodes",
    "quant.conv_matmul": "BlockFullyConnected",
    "quant.fixed_point": (
        "HighProduct LeadingZeros Rescale RescaleDouble RescaleLong RescaleSmall ShiftDown "
        "ShiftRounded"
    ),
    "quant.integer_matmul_conv": (
        "ByteConv ByteMatMul ConvInteger ExactConv ExactMatMul MatMulInteger"
    ),
    "quant.qdq": (
        "DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear "
        "RoundedMul"
    ),
    "quant.requantize": "Requantize",
    "quant.weight_only": (
        "BlockLookup GatherBlockQuantized MatMulIntegerToFloat MatMulNBits PackedMatMul"
    ),
    "tensor.control_flow": "Fused If Loop Opaque Scan",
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
    "quant.conv_matmul": "BatchMatMul Conv ConvTranspose FullyConnected",
    "quant.elementwise": (
        "Add Div Equal Greater GreaterOrEqual LeakyRelu Less LessOrEqual Mul Neg NotEqual PRelu "
        "SquaredDifference Sub"
    ),
    "quant.lut": "Abs Elu Exp Gelu HardSwish Log Rsqrt Sigmoid Sqrt Tanh",
    "quant.pool_resize": "AveragePool Max MaxPool Min Resize",
    "quant.reduce_softmax": (
        "L2Normalize LogSoftmax ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ScaledSoftmax "
        "Softmax"
    ),
    "quant.requantize": "Clip Concat Relu Requantize",
    "quant.rnn": "LstmLayer RnnLayer Svdf",
}
