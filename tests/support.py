"""What many tests share."""

from guardrail.classifiers import WordList

MARK = "zorblax"


def user(text):
    return {"role": "user", "content": text}


def bot(text):
    return {"role": "assistant", "content": text}


class Recorder:
    """A word list that keeps the batches it is given."""

    def __init__(self, words=(MARK,)):
        self.inner = WordList(words)
        self.batches = []

    @property
    def turns(self):
        return [turn for batch in self.batches for turn in batch]

    def score(self, turns):
        self.batches.append(list(turns))
        return self.inner.score(turns)


class Scoring:
    """A classifier made from a function of one turn."""

    def __init__(self, function):
        self.function = function

    def score(self, turns):
        return [self.function(turn) for turn in turns]
