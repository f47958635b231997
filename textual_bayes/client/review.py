"""These are some of the methods of `Client`."""

from textual_bayes.client.http import Api


class ReviewingMethods:
    _api: Api
