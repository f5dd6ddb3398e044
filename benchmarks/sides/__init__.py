"""The sides of the comparison. Each is a program that does one job, in its library's environment.

What garage's sides import must also run on Python 3.8.
"""
