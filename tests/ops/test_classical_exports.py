"""Real exports of scikit-learn and LightGBM, against onnxruntime.

It is one test, so that only one of the test processes pays for importing those libraries.
"""

import warnings

import numpy as np
from helpers.case import Case, assert_same

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)).astype(np.float32)
GAPS = np.where(RNG.random(X.shape) < 0.15, np.float32("nan"), X)
WORDS = RNG.choice(np.array(["red", "green", "blue"], object), (60, 2))
TEXTS = np.array([f"a {first} or {second}, really" for first, second in WORDS], object)
AMOUNT = X @ [1, 2, -1, 0.5]
TWO, THREE = (AMOUNT > 0).astype(int), np.digitize(AMOUNT, [-1, 1])
NAMES = np.array(["low", "middle", "high"])[THREE]

ALSO_COMPILED = ("random forest", "columns of numbers and words", "LightGBM, two classes")


def scikit_learn_exports():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
    from sklearn import ensemble, linear_model, preprocessing, svm
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.naive_bayes import GaussianNB, MultinomialNB
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeClassifier

    def export(model, y, x=X, types=None, inputs=None, **options):
        types = types or [("x", FloatTensorType([None, 4]))]
        proto = to_onnx(model.fit(x, y), initial_types=types, options=options or None)
        return Case(proto.SerializeToString(), inputs or [x])

    few = {"n_estimators": 5, "max_depth": 3, "random_state": 0}
    words = [("words", StringTensorType([None, 2]))]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [0, 1, 2, 3]),
        (preprocessing.OneHotEncoder(), [4, 5]),
    )
    return {
        "decision tree": export(DecisionTreeClassifier(random_state=0), TWO),
        "random forest": export(ensemble.RandomForestClassifier(**few), NAMES),
        "extra trees": export(ensemble.ExtraTreesRegressor(**few), AMOUNT),
        "gradient boosting": export(ensemble.GradientBoostingClassifier(**few), TWO),
        "histogram boosting": export(
            ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=4), AMOUNT, GAPS
        ),
        "linear regression": export(linear_model.LinearRegression(), AMOUNT),
        "logistic regression": export(linear_model.LogisticRegression(), THREE),
        "linear SVC": export(svm.LinearSVC(), TWO),
        "SVC": export(svm.SVC(), TWO),
        "SVC with probabilities": export(svm.SVC(probability=True, random_state=0), NAMES),
        "SVR": export(svm.SVR(kernel="poly"), AMOUNT),
        "one-class SVM": export(svm.OneClassSVM(), None, inputs=[X + 0.1]),
        "naive Bayes": export(GaussianNB(), NAMES),
        "nearest neighbours": export(KNeighborsRegressor(), AMOUNT, optim="cdist"),
        "normaliser": export(preprocessing.Normalizer(), None),
        "ordinal encoder": export(preprocessing.OrdinalEncoder(), None, WORDS, words),
        "columns of numbers and words": export(
            make_pipeline(columns, linear_model.LogisticRegression()),
            NAMES,
            np.concatenate([GAPS.astype(object), WORDS], axis=1),
            [("numbers", FloatTensorType([None, 4])), *words],
            [GAPS, WORDS],
        ),
        "text": export(
            make_pipeline(TfidfVectorizer(lowercase=False), MultinomialNB()),
            THREE,
            TEXTS,
            [("text", StringTensorType([None]))],
        ),
        "dicts": export(
            make_pipeline(DictVectorizer(sparse=False), linear_model.Ridge()),
            AMOUNT,
            [{"a": a, "b": b} for a, b in X[:, :2].tolist()],
            [("entries", DictionaryType(StringTensorType([1]), FloatTensorType([1])))],
            [{"b": 2.0, "other": 1.0}],
        ),
    }


def lightgbm_exports():
    from lightgbm import LGBMClassifier, LGBMRegressor
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    def export(model, x):
        proto = convert_lightgbm(model, initial_types=[("x", FloatTensorType([None, 4]))])
        return Case(proto.SerializeToString(), [x])

    small = {"n_estimators": 5, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
    by_sets = LGBMRegressor(min_data_per_group=2, cat_smooth=1, max_cat_to_onehot=1, **small)
    codes = np.abs(X * 3).round()
    return {
        "LightGBM, two classes": export(LGBMClassifier(**small).fit(GAPS, TWO), GAPS),
        "LightGBM, three classes": export(LGBMClassifier(**small).fit(GAPS, NAMES), GAPS),
        "LightGBM, categories": export(
            by_sets.fit(codes, codes[:, 0] % 2, categorical_feature=[0]), codes
        ),
    }


def test_real_exports_give_what_onnxruntime_gives():
    with warnings.catch_warnings(action="ignore"):
        exports = scikit_learn_exports() | lightgbm_exports()
    for name, case in exports.items():
        for backend in ("ref", "cpu") if name in ALSO_COMPILED else ("ref",):
            try:
                assert_same(case.in_numpy().run(backend), case.answer())
            except Exception as error:
                error.add_note(f"in the export of {name}, on {backend}")
                raise
