package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
)

const imageName = "localhost/workload:latest"

// The same image, with other stop signals.
const (
	ImageSIGQUIT = "localhost/workload:SIGQUIT"
	ImageSignal2 = "localhost/workload:2"
)

type object = map[string]any

func archive(files map[string][]byte) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range files {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

// workloadImage returns an OCI archive whose only file is the workload.
func workloadImage() ([]byte, error) {
	program, err := os.ReadFile(Program("workload"))
	if err != nil {
		return nil, err
	}
	rootfs, err := archive(map[string][]byte{"workload": program})
	files := map[string][]byte{"oci-layout": []byte(`{"imageLayoutVersion":"1.0.0"}`)}
	encode := func(value object) []byte {
		text, encodeErr := json.Marshal(value)
		err = errors.Join(err, encodeErr)
		return text
	}
	add := func(kind string, blob []byte) object {
		sum := fmt.Sprintf("%x", sha256.Sum256(blob))
		files["blobs/sha256/"+sum] = blob
		return object{"mediaType": "application/vnd.oci.image." + kind, "digest": "sha256:" + sum, "size": len(blob)}
	}
	layer := add("layer.v1.tar", rootfs)
	var manifests []object
	for name, stopSignal := range map[string]string{imageName: "", ImageSIGQUIT: "SIGQUIT", ImageSignal2: "2"} {
		config := add("config.v1+json", encode(object{
			"architecture": runtime.GOARCH, "os": "linux",
			"config": object{
				"Entrypoint": []string{"/workload"}, "StopSignal": stopSignal,
				"Env": []string{"GODEBUG=disablethp=1"}, // or as pause it takes a tenth of a small pod's limit
			},
			"rootfs": object{"type": "layers", "diff_ids": []any{layer["digest"]}},
		}))
		manifest := add("manifest.v1+json", encode(object{"schemaVersion": 2, "config": config, "layers": []object{layer}}))
		manifest["annotations"] = object{"io.containerd.image.name": name}
		manifests = append(manifests, manifest)
	}
	files["index.json"] = encode(object{"schemaVersion": 2, "manifests": manifests})
	if err != nil {
		return nil, err
	}
	return archive(files)
}
