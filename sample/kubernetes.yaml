# test/kubernetes.spec.ts checks these timings against each other and the probes against the app.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      # The drain, the grace, and time to close the connections.
      terminationGracePeriodSeconds: 30
      containers:
        - name: shop
          image: shop:0.1.0
          # Not `npm start`: SIGTERM must reach Node itself.
          command: [node, dist/main.js]
          ports:
            - { name: http, containerPort: 3000 }
          env:
            - { name: NODE_ENV, value: production }
            - { name: HOST, value: 0.0.0.0 }
            - { name: PORT, value: '3000' }
            # Long enough for the readiness probe to fail, so no preStop sleep is needed.
            - { name: DRAIN_SECONDS, value: '5' }
            - { name: GRACE_SECONDS, value: '15' }
          # DATABASE_URL or REDIS_URL, the four backends' URLs, and OPERATOR_PASSWORD.
          envFrom:
            - secretRef: { name: shop }
          startupProbe:
            httpGet: { path: /health/startup, port: http }
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 10
            failureThreshold: 3
          resources:
            requests: { cpu: 100m, memory: 256Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: { app: shop }
  ports:
    - { port: 80, targetPort: http }
