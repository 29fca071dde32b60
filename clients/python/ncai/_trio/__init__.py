"""The trio API, and the source of the blocking one.

scripts/generate copies every module here but `connection` and `entry` to `_blocking`, without
`async` and `await`. So only those two may import trio, and the others import relatively.
"""
