"""What a running gateway shows its operator: probes, metrics and logs."""
