"""Schedule rules for a processor's vector units and caches."""
