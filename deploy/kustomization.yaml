# kubectl apply -k deploy. docs/deploy.md says which secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cedargate # Also named in nginx/kubernetes-replicas.conf.
resources:
  - kubernetes/gateway.yaml
  - kubernetes/front.yaml
images:
  - name: cedargate
    newName: registry.example.com/cedargate # Where you pushed the image.
    newTag: 0.1.0
configMapGenerator:
  - name: settings
    literals:
      - CEDARGATE_PUBLIC_URL=https://gateway.example.com
      - CEDARGATE_ALLOWED_HOSTS=cedargate.cedargate,cedargate.cedargate.svc,cedargate.cedargate.svc.cluster.local
  - name: nginx
    files:
      - nginx/nginx.conf
      - nginx/listen.conf
      - replicas.conf=nginx/kubernetes-replicas.conf
