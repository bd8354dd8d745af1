"""`convert`: from a model to a folder of converted files that are shown to be right."""
