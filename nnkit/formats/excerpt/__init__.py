"""Write an edited model in its file's own operators: other inputs and outputs, or fewer nodes.

Nothing is imported or exported, so another runtime sees each operator exactly as the file has it.
"""
