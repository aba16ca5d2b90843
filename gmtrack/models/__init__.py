"""What motion and sensor models share: their base class, state blocks, user functions, controls and reprs."""
