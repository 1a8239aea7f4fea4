"""Real gateways under load, faults and kills: `python -m soak`, from the tests folder."""
