"""CoreCLR, the runtime of .NET."""
