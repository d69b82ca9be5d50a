"""Lake tables behind one protocol. Nothing outside this package asks which format one has."""
