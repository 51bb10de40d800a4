"""What people see of a line: the HTML report, progress and metric sinks."""
