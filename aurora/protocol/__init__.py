"""What Aurora's programs say to each other, and the I/O-free base that they are built on."""
