"""A value in its stored form, which need not be decoded only to be encoded again."""

from msgspec import Struct


class Encoded(Struct, gc=False):
    data: bytes
