"""A DNG writer, a sensor simulator and image measures, shared by the tests and the benchmarks."""
