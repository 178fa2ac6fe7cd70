"""
A model of Cubby, written from the manual and not from the code, and random steps that compare the
two. A step may depend only on the seed and the model: never on an id, an answer or a clock.
"""
