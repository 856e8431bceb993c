"""What can be proved about equations: dependences, causality and bounds."""
