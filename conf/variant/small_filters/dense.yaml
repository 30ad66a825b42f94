# @package _global_
# About as many weights as the other variants.
model: {channels: [], hidden: [180, 100]}
