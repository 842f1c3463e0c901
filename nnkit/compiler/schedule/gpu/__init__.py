"""Schedules for GPUs. Their kernel bodies are in `source/gpu/`."""
