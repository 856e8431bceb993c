"""The forms a program takes between passes, with their printer, verifier and evaluator."""
