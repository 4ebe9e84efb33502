"""forerun runs a folder of analytics steps as one optimized plan."""
