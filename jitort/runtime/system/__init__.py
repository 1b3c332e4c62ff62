"""What differs between machines and operating systems: the processor, linking, threads and mapped files."""
