apiVersion: v2
name: aiomr
description: A coordinator and its workers
version: 0.2.0
