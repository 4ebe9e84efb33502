"""The engines that run fragments."""
