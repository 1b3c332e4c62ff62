"""What differs between machines and operating systems: the processor, loading code, threads and files."""
