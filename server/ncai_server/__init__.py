"""The ncai debug server. Private: programs reach it through the wire protocol."""
