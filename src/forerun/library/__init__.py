"""Ready-made operators, written on the public interface.

Each is a lazy step, so its arguments are checked while planning and the optimizer sees all but the fitting of a model.

```python
segments, centres = fr.library.kmeans(profiles, columns=["mornings", "nights"], k=5)
```
"""

from forerun.library.clusters import kmeans, stereotype_classification
from forerun.library.components import pca
from forerun.library.embeddings import word2vec_train, word2vec_vectorize
from forerun.library.events import distribution_computation, peak_detection, user_profiling
from forerun.library.logistic import logistic_classify, logistic_train
from forerun.library.text import grep, tfidf, tfidf_vectorize

__all__ = [
    "distribution_computation",
    "grep",
    "kmeans",
    "logistic_classify",
    "logistic_train",
    "pca",
    "peak_detection",
    "stereotype_classification",
    "tfidf",
    "tfidf_vectorize",
    "user_profiling",
    "word2vec_train",
    "word2vec_vectorize",
]
