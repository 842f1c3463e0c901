"""The operators of `ai.onnx.ml`, and those of onnxruntime that come with them."""

import numpy as np
from helpers.case import const, data
from helpers.models.classical import (
    features,
    ml_op,
    reals,
    tree_classifier,
    tree_ensemble,
    tree_regressor,
)

WORDS = np.array([["b", "z"], ["a", "b"]], object)


def svm_classifier(classes, kernel, **attrs):
    pairs = classes * (classes - 1) // 2
    return ml_op(
        "SVMClassifier",
        data(9, 3),
        outputs=2,
        classlabels_ints=[*range(3, 3 + classes)],
        vectors_per_class=[2] * classes,
        support_vectors=reals(2 * classes, 3),
        coefficients=reals(classes - 1, 2 * classes),
        rho=reals(pairs),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **attrs,
    )


def microsoft_op(op, *operands, **attrs):
    return ml_op(op, *operands, domain="com.microsoft", **attrs)


CASES = {
    "TreeEnsembleRegressor": tree_regressor(
        features(40), n_targets=2, aggregate_function="AVERAGE", base_values=[1.0, -2.0]
    ),
    "TreeEnsembleClassifier": tree_classifier(features(40), [7, 5, 6], [0, 1, 2]),
    "TreeEnsemble": tree_ensemble(features(40)),
    "LinearRegressor": ml_op(
        "LinearRegressor", data(5, 3), coefficients=reals(2, 3), intercepts=[1.0, 2.0], targets=2
    ),
    "LinearClassifier": ml_op(
        "LinearClassifier",
        data(5, 3),
        outputs=2,
        coefficients=reals(3),
        intercepts=[0.5],
        classlabels_ints=[4, 9],
        post_transform="LOGISTIC",
    ),
    "SVMClassifier": svm_classifier(3, "RBF"),
    "SVMClassifier with probabilities": svm_classifier(
        4, "POLY", prob_a=reals(6), prob_b=reals(6)
    ).in_numpy(),
    "SVMRegressor": ml_op(
        "SVMRegressor",
        data(5, 3),
        n_supports=4,
        support_vectors=reals(4, 3),
        coefficients=reals(4),
        rho=[0.5],
        kernel_type="SIGMOID",
        kernel_params=[0.3, 0.5, 0.0],
    ),
    "Scaler": ml_op("Scaler", data(5, 3), offset=reals(3), scale=reals(3)),
    "Normalizer": ml_op("Normalizer", np.float32([[-4, 2], [-1, -2], [0, 0]]), norm="MAX"),
    "Binarizer": ml_op("Binarizer", data(5, 3), threshold=0.5),
    "Imputer": ml_op(
        "Imputer",
        np.float32([[np.nan, 1], [2, np.nan]]),
        imputed_value_floats=[5.0, 6.0],
        replaced_value_float=np.nan,
    ),
    "ArrayFeatureExtractor": ml_op("ArrayFeatureExtractor", data(4), const([[3], [0]])),
    "FeatureVectorizer": ml_op("FeatureVectorizer", data(2, 3), data(2, 1), inputdimensions=[2, 2]),
    "OneHotEncoder": ml_op("OneHotEncoder", np.int64([[2, 5], [1, 2]]), cats_int64s=[1, 2, 4]),
    "LabelEncoder": ml_op(
        "LabelEncoder", np.int64([3, 1, 8]), keys_int64s=[1, 3], values_floats=[0.5, 2.0]
    ),
    "CategoryMapper": ml_op(
        "CategoryMapper", WORDS, cats_strings=["a", "b"], cats_int64s=[4, 2]
    ).in_numpy(),
    "ZipMap": ml_op("ZipMap", data(2, 3), classlabels_strings=["c", "a", "b"]),
    "CDist": microsoft_op("CDist", data(3, 5), data(7, 5), metric="euclidean"),
    "Tokenizer": microsoft_op(
        "Tokenizer",
        np.array(["a bc,déf  g", ""], object),
        separators=[" ", ","],
        mark=1,
        mincharnum=2,
        pad_value="#",
    ).in_numpy(),
    "MurmurHash3": microsoft_op("MurmurHash3", WORDS + "é123", seed=3, positive=0).in_numpy(),
}
