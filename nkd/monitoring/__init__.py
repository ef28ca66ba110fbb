"""Score a stream of flows, and derive incidents, drift warnings and attributions from the scores."""
