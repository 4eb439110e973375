apiVersion: example.com/v1
kind: "Site"
metadata:
  name: home
spec:
  html: Hello
