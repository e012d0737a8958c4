"""Classifiers for `Guard(classifier=...)`."""

from guardrail.classifiers.base import Classifier
from guardrail.classifiers.wordlist import WordList

__all__ = ["Classifier", "WordList"]
