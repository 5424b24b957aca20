"""StateBench: programs of assignments in four matched families."""
