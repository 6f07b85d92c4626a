// Built for instructions that no one processor has, so it should never get here.
int main() {}
