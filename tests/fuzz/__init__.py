"""Atheris harnesses, which take libFuzzer's arguments:

PYTHONPATH=tests .venv/bin/python -m fuzz.framings -max_total_time=30
"""
