"""IBM Z."""
