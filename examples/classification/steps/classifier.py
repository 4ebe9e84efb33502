import forerun as fr
from forerun import library


@fr.function
def extract_text(raw: str) -> str:
    """A post without its headers, which name its newsgroup."""
    return raw.partition("\n\n")[2]


@fr.step
def annotated(training: fr.Table, selected: fr.Table) -> fr.Table:
    _, terms = library.tfidf(training, min_documents=2, sublinear=True)
    examples, posts = (library.tfidf_vectorize(each, terms, sublinear=True) for each in (training, selected))
    model = library.logistic_train(examples, ["vector"], label="topic", c=10)
    return library.logistic_classify(posts, model, ["vector"]).drop("raw", "vector")
