"""Ready-made operators, written on the public interface."""
