"""What `ncai trace` does once it runs."""
